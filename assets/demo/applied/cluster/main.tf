resource "terraform_data" "control_plane" {
  input = {
    name    = "shop"
    version = "1.33"
  }
}

resource "terraform_data" "general_nodes" {
  input = {
    instance_type = "m7g.xlarge"
    role          = data.terraform_remote_state.iam.outputs.roles.nodes
    size          = 6
  }
}

output "name" {
  value = terraform_data.control_plane.input.name
}
