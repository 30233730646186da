"""The MQTT front end. Sessions are queues, and subscriptions are bindings on amq.topic."""
