"""A whole cluster's real code in one thread, on a fake clock, network and job runner. A seed decides everything.

    clock, network, process     the fake world, and the edge that drives a `Loop` in it
    member, client, cluster     brokers and AMQP clients in that world
    journal, tap                what happened: the logs, and the methods that crossed links
    workload, faults, contest   what a random run does
    ledger, convergence         what it demands
    run                         one random run, from its seed

`scripts/simulate` runs many seeds, or replays one.
"""
