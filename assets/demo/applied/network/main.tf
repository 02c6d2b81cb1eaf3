variable "private_subnets" {
  description = "Address range by availability zone."
  type        = map(string)
}

variable "seconds_to_create" {
  type    = number
  default = 0
}

resource "terraform_data" "vpc" {
  input = {
    cidr_block    = "10.20.0.0/16"
    dns_hostnames = true
  }
}

resource "terraform_data" "private_subnet" {
  for_each = var.private_subnets

  input = {
    availability_zone = each.key
    cidr_block        = each.value
    vpc_id            = terraform_data.vpc.id
  }

  provisioner "local-exec" {
    command = "sleep ${var.seconds_to_create}"
  }
}

resource "terraform_data" "nat_gateway" {
  for_each = var.private_subnets

  input = { subnet_id = terraform_data.private_subnet[each.key].id }

  provisioner "local-exec" {
    command = "sleep ${var.seconds_to_create}"
  }
}

output "private_subnet_ids" {
  value = [for subnet in terraform_data.private_subnet : subnet.id]
}
