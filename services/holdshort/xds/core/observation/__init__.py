"""What proxies see of backends, by probes (HDS) and in traffic (LRS). Nothing here feeds a plan."""
