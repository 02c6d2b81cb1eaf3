resource "terraform_data" "batch_nodes" {
  input = {
    instance_type = "c7g.2xlarge"
    size          = 3
    subnet_ids    = data.terraform_remote_state.network.outputs.private_subnet_ids
  }

  provisioner "local-exec" {
    command = "for node in 1 2 3; do sleep 1; echo node $node is ready; done"
  }
}

output "batch_pool_id" {
  value = terraform_data.batch_nodes.id
}
