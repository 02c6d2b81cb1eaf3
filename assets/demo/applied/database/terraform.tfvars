engine_version = "15.6"
password       = "demo-only-4vq8-t2mx"
