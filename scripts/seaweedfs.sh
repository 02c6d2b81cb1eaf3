# Sourced after tools.sh. An S3 server on loopback:
#
#   trap stop_seaweedfs EXIT
#   start_seaweedfs DIR BUCKET    sets $seaweedfs_port and $s3_endpoint, exports the keys and the region
#   s3_request PUT BUCKET/KEY --data-binary @FILE

install_seaweedfs() {
  conda_packages seaweedfs seaweedfs=4.18
  command -v curl >/dev/null && return
  conda_packages curl curl
  PATH=$PATH:$tools/curl/bin
}

# s3_request METHOD PATH [CURL OPTION...]
s3_request() {
  local method=$1 path=$2
  shift 2
  curl --silent --show-error --fail --max-time 20 --noproxy '*' --request "$method" \
    --aws-sigv4 "aws:amz:$AWS_REGION:s3" --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
    --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' --header 'content-type: application/json' \
    "$@" "$s3_endpoint/$path"
}

start_seaweedfs() {
  local dir=$1 bucket=$2 port
  install_seaweedfs
  # The server adopts these keys. Each of its four parts also binds its port plus 10000.
  export AWS_ACCESS_KEY_ID=testkey AWS_SECRET_ACCESS_KEY=testsecret AWS_REGION=us-east-1
  unset AWS_PROFILE AWS_SESSION_TOKEN
  port=$(free_port 1 2 3 10000 10001 10002 10003)
  seaweedfs_port=$((port + 3))
  s3_endpoint=http://127.0.0.1:$seaweedfs_port
  mkdir -p "$dir/data"
  # In a process group of its own, so that Ctrl-C does not take it away from a run that is still writing.
  set -m
  env -C "$dir" "$tools/seaweedfs/bin/weed" server -dir=data -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    -master.telemetry=false -master.raftHashicorp -master.electionTimeout=1s -master.volumeSizeLimitMB=64 -volume.max=30 \
    -volume.minFreeSpace=0 -master.port="$port" -volume.port=$((port + 1)) -filer.port=$((port + 2)) \
    -s3 -s3.port="$seaweedfs_port" -s3.port.iceberg=0 -filer.localSocket=filer.sock -s3.localSocket=s3.sock \
    </dev/null >"$dir/log" 2>&1 &
  seaweedfs_pid=$!
  set +m
  wait_for_server "$seaweedfs_pid" "$dir/log" s3_request PUT "$bucket"
  wait_for_server "$seaweedfs_pid" "$dir/log" s3_request PUT "$bucket/ready" --data-binary '{}'
}

stop_seaweedfs() {
  [ -n "${seaweedfs_pid:-}" ] || return 0
  { kill -KILL "$seaweedfs_pid" && wait "$seaweedfs_pid"; } 2>/dev/null || true
}
