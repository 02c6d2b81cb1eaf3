variable "release" {
  type = string
}

resource "terraform_data" "storefront" {
  input = {
    cluster           = data.terraform_remote_state.cluster.outputs.name
    database_host     = data.terraform_remote_state.database.outputs.endpoint
    database_password = data.terraform_remote_state.database.outputs.password
    image             = "shop/storefront:${var.release}"
    replicas          = 4
  }
}

output "storefront_address" {
  value = "storefront.shop.internal"
}
