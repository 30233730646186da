"""The AMQP front end: connections and channels, as bytes in and bytes out."""
