resource "terraform_data" "role" {
  for_each = toset(["alerts", "backups", "nodes"])

  input = { name = "shop-${each.key}" }
}

output "roles" {
  value = { for name, role in terraform_data.role : name => role.input.name }
}
