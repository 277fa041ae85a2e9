"""What every service stands on. Start reading at `service.Runtime`."""
