"""The runtime that every service shares. Start reading at `service.Runtime`."""
