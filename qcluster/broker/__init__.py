"""The broker that front ends see. They use `Broker` to log in, and a `Session` for all the rest."""
