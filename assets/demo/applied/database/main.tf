variable "engine_version" {
  type = string
}

variable "password" {
  type      = string
  sensitive = true
}

variable "seconds_to_create" {
  type    = number
  default = 0
}

resource "terraform_data" "postgres" {
  triggers_replace = { engine_version = var.engine_version }

  input = {
    backup_role    = data.terraform_remote_state.iam.outputs.roles.backups
    instance_class = "db.m7g.large"
    password       = var.password
    storage_gb     = 200
  }

  provisioner "local-exec" {
    command = "sh restore.sh ${var.seconds_to_create}"
  }
}

output "endpoint" {
  value = "${substr(terraform_data.postgres.id, 0, 8)}.db.shop.internal"
}

output "password" {
  value     = var.password
  sensitive = true
}
