release = "2.41.0"
