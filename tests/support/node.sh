#!/usr/bin/env bash
# A throw-away one-node Kubernetes that runs pods, in namespaces of its own and with no route out.
#
#   node.sh DIR                              start, unless it is running; prints the kubeconfig's path
#   node.sh DIR run COMMAND...               run a command on the node, as cluster admin: kubectl, ctr, curl
#   node.sh DIR image NAME:TAG ROOT [JSON]   make an image of the folder ROOT; JSON is its OCI "config"
#   node.sh DIR down                         stop everything, and remove DIR
#
# Needs root, and on PATH: etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kubelet, kube-proxy,
# kubectl, containerd (1.6), ctr, runc, iptables, ip, openssl and a static busybox. With coredns there is cluster DNS.
# CNI_PATH: the folder with the bridge, host-local and loopback plugins (Debian's). NODE_TIMEOUT: seconds (120).
# NODE_SPEC: the OCI runtime spec, in JSON, that every container starts from; containerd's own by default.
#
# The node is 10.244.0.1, pods are in 10.244.0.0/24 and Services in 10.96.0.0/16. Only `run` reaches them.
# It sees the machine's files, except that /run, /var/lib and /var/log are its own. Logs are in DIR/log.
# It starts with the images pause:local and busybox:local, and with 12 volumes, each good for one claim without a class.
# Network policies are not enforced, and a Service of type LoadBalancer gets no address.
set -euo pipefail
die() { echo "node: $*" >&2; exit 1; }
[ $# -ge 1 ] || die "usage: $0 DIR [run COMMAND... | image NAME:TAG ROOT [JSON] | down]"
[ "$(id -u)" = 0 ] || die "needs root"
self=$(realpath "$0") dir=$(realpath -m "$1") verb=${2:-up}
shift $(($# > 1 ? 2 : 1))
node=10.244.0.1 cni=${CNI_PATH:-/usr/lib/cni} socket=/run/node/containerd.sock
settings=(KUBECONFIG="$dir/kubeconfig" KUBECACHEDIR="$dir/cache" CONTAINERD_ADDRESS=$socket
  CONTAINERD_NAMESPACE=k8s.io no_proxy='*' NO_PROXY='*')

# ---- On the machine

# Prints the id of the node's first process, while that is still the one started on this folder.
first() {
  local pid
  pid=$(cat "$dir/pid" 2>/dev/null) && grep -qzxF -- "$dir" "/proc/$pid/cmdline" 2>/dev/null && echo "$pid"
}

run() {
  local pid
  pid=$(first) || die "not running in $dir"
  nsenter --target "$pid" --net --mount --uts --wdns="$PWD" env "${settings[@]}" "$@"
}

image() {  # in the format of `docker save`
  local work layer
  work=$(mktemp -d "$dir/image.XXXXXX")
  tar -C "$2" --numeric-owner -cf "$work/layer.tar" .
  layer=$(sha256sum <"$work/layer.tar" | cut -c1-64)
  printf '{"architecture":"%s","os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')" "${3:-"{}"}" "$layer" >"$work/config.json"
  printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$1" >"$work/manifest.json"
  tar -C "$work" -c manifest.json config.json layer.tar | run ctr images import - >/dev/null
  rm -r "$work"
}

# The end of the first process ends every other, and with them go the mounts, links and firewall rules.
stop() {
  local pid group
  if pid=$(first); then
    kill -KILL "$pid"
    for _ in $(seq 300); do [ -e "/proc/$pid" ] || break; sleep 0.1; done
  fi
  [ -e "$dir/cgroups" ] || return 0
  while read -r group; do
    for _ in $(seq 100); do  # busy until the last process has quite gone
      [ -d "$group" ] || continue 2
      find "$group" -depth -type d -delete 2>/dev/null || sleep 0.1
    done
    die "cannot remove $group"
  done <"$dir/cgroups"
}

down() {
  [ -e "$dir" ] || return 0
  [ -e "$dir/.is-a-node" ] || die "$dir was not made by this script"
  stop
  rm -rf --one-file-system "$dir"
}

# Each cgroup of the node goes below the caller's own, so that the caller's limits cover the pods.
make_cgroups() {
  local controllers path parent group name
  name=node-$(printf %s "$dir" | sha256sum | cut -c1-12)
  while IFS=: read -r _ controllers path; do
    parent=/sys/fs/cgroup/${controllers#name=}
    [ -n "$controllers" ] || parent=/sys/fs/cgroup/unified
    [ -d "$parent$path" ] || continue
    parent=$parent${path%/} group=$parent/$name
    echo "$group" >>"$dir/cgroups"
    mkdir -p "$group"
    # Or on a busy machine the whole node would get the time of one process.
    [ ! -e "$group/cpu.shares" ] || echo 10240 >"$group/cpu.shares"
    if [ "$controllers" = cpuset ]; then
      cat "$parent/cpuset.cpus" >"$group/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$group/cpuset.mems"
    fi
  done </proc/self/cgroup
}

up() {
  if first >/dev/null; then echo "$dir/kubeconfig"; return; fi
  local tool group deadline=$((SECONDS + ${NODE_TIMEOUT:-120}))
  for tool in etcd kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubectl containerd ctr runc \
    iptables ip openssl busybox unshare nsenter; do
    command -v "$tool" >/dev/null || die "$tool is not on PATH"
  done
  [ -x "$cni/bridge" ] || die "no CNI plugins in $cni; set CNI_PATH"
  [ -d /sys/fs/cgroup/memory ] || die "written for cgroup v1, and this machine has v2"
  case $dir/ in /run/* | /var/lib/* | /var/log/*) die "the node cannot see $dir" ;; esac
  rmdir "$dir" 2>/dev/null || down  # what a dead node left
  mkdir -p "$dir"/{log,lib,cni}
  chmod 700 "$dir"
  touch "$dir/.is-a-node"
  trap 'stop; echo "node: the logs are in $dir/log" >&2' EXIT
  make_cgroups
  configure
  (
    while read -r group; do echo "$BASHPID" >"$group/cgroup.procs"; done <"$dir/cgroups"
    exec env -i PATH="$PATH" "${settings[@]}" setsid \
      unshare --net --mount --pid --uts --ipc --cgroup --fork bash "$self" "$dir" inside
  ) </dev/null >"$dir/log/node.log" 2>&1 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&- &
  local keeper=$!

  await() {
    until "$@" >/dev/null 2>&1; do
      kill -0 "$keeper" 2>/dev/null || { tail "$dir/log/node.log" >&2; die "the node stopped"; }
      [ "$SECONDS" -lt "$deadline" ] || die "timed out on: $*"
      sleep 0.3
    done
  }
  await test -e "$dir/started"
  await run ctr version
  mkdir -p "$dir"/busybox/{bin,tmp}
  chmod 755 "$dir/busybox" "$dir/busybox/bin"
  chmod 1777 "$dir/busybox/tmp"
  install "$(command -v busybox)" "$dir/busybox/bin"
  for tool in $(busybox --list); do [ "$tool" = busybox ] || ln -s busybox "$dir/busybox/bin/$tool"; done
  image pause:local "$dir/busybox" '{"Entrypoint":["/bin/sleep","2147483647"],"User":"65535:65535"}'
  image busybox:local "$dir/busybox" '{"Env":["PATH=/bin"],"Cmd":["sh"]}'
  await run kubectl get serviceaccount/default configmap/kube-root-ca.crt
  volumes | run kubectl create -f - >/dev/null
  await run kubectl wait --for condition=Ready node/node --timeout 5s
  await run sh -c 'test -z "$(kubectl get node node -o jsonpath={.spec.taints})"'
  await run sh -c 'iptables -t nat -S KUBE-SERVICES | grep -q 10.96.0.1'
  if command -v coredns >/dev/null; then
    await run busybox nslookup -type=a kubernetes.default.svc.cluster.local $node
  fi
  trap - EXIT
  echo "$dir/kubeconfig"
}

volumes() {  # `local`, since fsGroup is not applied to hostPath
  local n
  for n in $(seq 12); do
    mkdir -p "$dir/lib/volumes/$n"
    cat <<END
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: volume-$n}
spec:
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /var/lib/volumes/$n}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}
END
  done
}

configure() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$dir/tokens.csv"
  openssl ecparam -name prime256v1 -genkey -noout -out "$dir/sa.key"
  openssl ecparam -name prime256v1 -genkey -noout -out "$dir/ca.key"
  openssl ecparam -name prime256v1 -genkey -noout -out "$dir/tls.key"
  openssl req -new -x509 -key "$dir/ca.key" -out "$dir/ca.crt" -days 30 -subj /CN=node-ca \
    -addext keyUsage=critical,keyCertSign
  openssl req -new -x509 -key "$dir/tls.key" -out "$dir/tls.crt" -days 30 -subj /CN=node \
    -CA "$dir/ca.crt" -CAkey "$dir/ca.key" -addext basicConstraints=critical,CA:false \
    -addext "subjectAltName=IP:$node,IP:10.96.0.1,DNS:kubernetes,DNS:kubernetes.default,DNS:kubernetes.default.svc"
  cat >"$dir/kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: node
clusters: [{name: node, cluster: {server: "https://$node:6443", certificate-authority: "$dir/ca.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: node, context: {cluster: node, user: admin, namespace: default}}]
END
  cat >"$dir/containerd.toml" <<END
version = 2
root = "/var/lib/containerd"
state = "/run/node/state"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "$socket"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:local"
restrict_oom_score_adj = true  # never ask for a lower score, which takes CAP_SYS_RESOURCE
disable_apparmor = true  # a profile would be loaded for the whole machine
cni = {bin_dir = "$(realpath "$cni")", conf_dir = "$dir/cni"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "${NODE_SPEC:+$dir/spec.json}"
END
  printf %s "${NODE_SPEC:-}" >"$dir/spec.json"
  cat >"$dir/cni/pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.0.0/24", "gateway": "$node"}]]}}]}
END
  cat >"$dir/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$socket
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
clusterDNS: [$node]
clusterDomain: cluster.local
resolvConf: ""
# An image that is collected cannot be pulled again, and the disk is shared.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
END
  cat >"$dir/Corefile" <<END
cluster.local in-addr.arpa {
  bind $node
  errors
  kubernetes {
    kubeconfig $dir/kubeconfig node
  }
}
. {
  bind $node
  template ANY ANY {
    rcode NXDOMAIN
  }
}
END
}

# ---- The node's first process

inside() {
  [ $$ = 1 ] || die "not for use by hand"
  local pid group name controllers
  read -r pid _ </proc/self/stat  # /proc is still the machine's
  echo "$pid" >"$dir/pid"
  hostname node
  mount -t proc proc /proc
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [ -n "$controllers" ] || continue
    group=/sys/fs/cgroup/${controllers#name=}
    mkdir "$group"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$group"
  done </proc/self/cgroup
  # Some paths below these cannot be configured.
  mount -t tmpfs -o mode=755 tmpfs /run
  mount --bind "$dir/lib" /var/lib
  mount --bind "$dir/log" /var/log
  # The kubelet sets these, and they belong to the whole machine. It gets plain files instead.
  for name in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    cat "/proc/sys/$name" >"/run/${name//\//.}"
    mount --bind "/run/${name//\//.}" "/proc/sys/$name"
  done
  echo "nameserver $node" >/run/resolv.conf
  mount --bind /run/resolv.conf /etc/resolv.conf
  mount --make-rshared /  # among the node's own mounts: unshare has cut them off from the machine's

  ip link set lo up
  ip link add pods address 02:00:0a:f4:00:01 type bridge  # or the address would change as pods come and go
  ip address add $node/24 dev pods
  ip link set pods up
  ip route add 10.96.0.0/16 dev pods
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables

  start() { "$@" >"$dir/log/$1.log" 2>&1 & }
  local client=--kubeconfig=$dir/kubeconfig
  start containerd --config "$dir/containerd.toml"
  start etcd --data-dir="$dir/etcd" --experimental-watch-progress-notify-interval=5s \
    --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 \
    --listen-peer-urls=http://127.0.0.1:2380 --initial-advertise-peer-urls=http://127.0.0.1:2380 \
    --initial-cluster=default=http://127.0.0.1:2380
  until grep -qs 'ready to serve client requests' "$dir/log/etcd.log"; do sleep 0.1; done
  # WatchList breaks plain watches on etcd 3.4.
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --feature-gates=WatchList=false \
    --bind-address=$node --advertise-address=$node --service-cluster-ip-range=10.96.0.0/16 \
    --tls-cert-file="$dir/tls.crt" --tls-private-key-file="$dir/tls.key" \
    --token-auth-file="$dir/tokens.csv" --authorization-mode=RBAC --anonymous-auth=false \
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file="$dir/sa.key" \
    --service-account-signing-key-file="$dir/sa.key" --kubelet-preferred-address-types=InternalIP
  touch "$dir/started"
  until kubectl get --raw /readyz >/dev/null 2>&1; do sleep 0.3; done
  start kube-controller-manager "$client" --leader-elect=false --secure-port=0 --root-ca-file="$dir/ca.crt" \
    --service-account-private-key-file="$dir/sa.key" --flex-volume-plugin-dir=/run/flex
  start kube-scheduler "$client" --leader-elect=false --secure-port=0
  start kubelet "$client" --config="$dir/kubelet.yaml" --node-ip=$node --volume-plugin-dir=/run/flex \
    --containerd=$socket
  # The size of the connection table belongs to the whole machine too.
  start kube-proxy "$client" --proxy-mode=iptables --cluster-cidr=10.244.0.0/24 --conntrack-max-per-core=0 \
    --oom-score-adj=0
  if command -v coredns >/dev/null; then start coredns -conf "$dir/Corefile"; fi
  while :; do sleep 3600 & wait $! || true; done  # and collect orphans
}

case $verb in
  up | down | run | inside) "$verb" "$@" ;;
  image) [ $# -ge 2 ] && [ -d "$2" ] || die "usage: $0 DIR image NAME:TAG ROOT [JSON]"; image "$@" ;;
  *) die "unknown command: $verb" ;;
esac
