# Stands in for a restore from a snapshot that takes $1 seconds.
second=0
while [ "$second" -lt "$1" ]; do
  echo "restoring snapshot: $((100 * second / $1))%"
  sleep 2
  second=$((second + 2))
done
