"""How members become one broker: links, the member list, ordered topology changes, and message traffic.

protocol_spec/cluster.md states the rules that these modules follow.
"""
