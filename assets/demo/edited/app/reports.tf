resource "terraform_data" "reports" {
  input = {
    image     = "shop/reports:${var.release}"
    node_pool = data.terraform_remote_state.cluster.outputs.batch_pool_id
  }

  provisioner "local-exec" {
    command = "sleep 2"
  }
}

output "reports_address" {
  value = "reports-${substr(terraform_data.reports.id, 0, 8)}.shop.internal"
}
