"""What a worker tells its operator. Nothing here loads a telemetry library until it is in use."""
