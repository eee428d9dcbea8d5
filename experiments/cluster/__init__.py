"""Running stages on several processes: on this machine, or on the nodes that TF_CONFIG lists."""
