release = "2.42.0"
