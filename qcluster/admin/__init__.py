"""The JSON forms of what operators set, shared by the HTTP API and definitions files. They are RabbitMQ's."""
