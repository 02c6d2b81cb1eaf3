resource "terraform_data" "www" {
  input = {
    name   = "www.shop.example"
    target = data.terraform_remote_state.app.outputs.storefront_address
  }
}
