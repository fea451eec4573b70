"""Every option and setting."""
