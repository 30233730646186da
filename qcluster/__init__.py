"""A clustered AMQP message broker."""

__version__ = "0.1.0"
