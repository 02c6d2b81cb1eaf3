engine_version    = "16.3"
password          = "demo-only-9hz3-w7kc"
seconds_to_create = 10
