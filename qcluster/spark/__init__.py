"""The Spark connector and its jobs. They run beside the broker, and reach it only over HTTP and AMQP."""
