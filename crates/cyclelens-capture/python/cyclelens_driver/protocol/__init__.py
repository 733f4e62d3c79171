"""All that the driver shares with the Rust side: the request, and the events that answer it."""
