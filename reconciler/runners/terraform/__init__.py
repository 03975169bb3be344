"""OpenTofu or Terraform on a runner: the root module, its runs, and what they leave."""
