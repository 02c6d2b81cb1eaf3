alarms   = { checkout_errors = 5, legacy_queue = 1000 }
channels = ["email", "chat"]
