alarms   = { checkout_errors = 5 }
channels = ["pager", "email", "chat"]
