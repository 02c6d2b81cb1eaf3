private_subnets = {
  "eu-west-1a" = "10.20.1.0/24"
  "eu-west-1b" = "10.20.2.0/24"
}
