"""Federation: links that bring messages from other brokers, over plain AMQP."""
