# Sourced by the other scripts. Installs what they need under .tools/, which git ignores.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${TFCOMPOSE_TOOLS:-$root/.tools}
export CHECKPOINT_DISABLE=1 AWS_EC2_METADATA_DISABLED=true

# python_packages NAME SPEC...: a virtual environment at $tools/NAME
python_packages() {
  local prefix=$tools/$1
  shift
  [ "$(cat "$prefix/.installed" 2>/dev/null)" = "$*" ] && return
  echo "Installing $*" >&2
  python3 -m venv "$prefix"
  "$prefix/bin/pip" --quiet install "$@"
  echo "$*" >"$prefix/.installed"
}

# conda_packages NAME SPEC...: conda-forge packages at $tools/NAME; needs no conda client
conda_packages() {
  local prefix=$tools/$1
  shift
  [ "$(cat "$prefix/.installed" 2>/dev/null)" = "$*" ] && return
  python_packages python py-rattler
  echo "Installing $*" >&2
  "$tools/python/bin/python" "$root/scripts/install-tools.py" "$prefix" "$@"
  echo "$*" >"$prefix/.installed"
}

# use_binaries: the tested versions of both binaries, first on PATH
use_binaries() {
  conda_packages binaries opentofu=1.11.5 terraform=1.15.5
  export PATH=$tools/binaries/bin:$PATH
}

# use_providers NAME...: a CLI configuration whose only provider sources are those prefixes
use_providers() {
  local config=$tools/$1.tfrc name plugins
  {
    echo 'provider_installation {'
    for name; do
      plugins=$tools/$name/plugins
      # The packages are laid out for Terraform's default host only.
      [ -e "$plugins/registry.opentofu.org" ] || cp -al "$plugins/registry.terraform.io" "$plugins/registry.opentofu.org"
      echo "  filesystem_mirror { path = \"$plugins\" }"
    done
    echo '}'
  } >"$config.$$"
  mv "$config.$$" "$config"
  export TF_CLI_CONFIG_FILE=$config
}
