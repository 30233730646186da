"""The trio edge: real sockets, timers, signals and files, wired to the logic of one member."""
