variable "alarms" {
  description = "Threshold by metric."
  type        = map(number)
}

variable "channels" {
  type = list(string)
}

resource "terraform_data" "alarm" {
  for_each = var.alarms

  input = { metric = each.key, threshold = each.value }
}

resource "terraform_data" "routing" {
  input = jsonencode({
    channels = var.channels
    repeat   = "4h"
    role     = data.terraform_remote_state.iam.outputs.roles.alerts
  })
}
