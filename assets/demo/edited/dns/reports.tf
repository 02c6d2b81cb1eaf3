resource "terraform_data" "reports" {
  input = {
    name   = "reports.shop.example"
    target = data.terraform_remote_state.app.outputs.reports_address
  }
}
