#!/usr/bin/env bash
# Builds stand-ins for the four official base images, for a machine that can pull none.
# Prints the variables that make docker-compose.yml use them. Needs root, debootstrap and Docker.
#
#   stand-ins.sh PYTHON OPA ENVOY    a Python that has pip, and the two programs
#
# Each has its original's paths, entry point and user, and lacks the tools that it lacks.
# An image is named for what it is made from, so it is built only once. To remove them all:
#
#   docker image prune --all --filter label=holdshort.stand-in
set -euo pipefail
python=$1 opa=$2 envoy=$3
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
exec 3>&1 >&2

name_for() { echo "holdshort-stand-in/$1:$(cat "$0" "${@:2}" | sha256sum | cut -c1-12)"; }
exists() { docker image inspect "$1" >/dev/null 2>&1; }

debian=$(name_for debian)
if ! exists "$debian"; then
  # Debian 13 has Python 3.13 and nats-server 2.10, and no curl or wget.
  debootstrap --variant=minbase --include=python3,python3-venv,nats-server,busybox-static \
    trixie "$work/debian"
  rm -rf "$work"/debian/var/cache/apt/archives/*.deb "$work"/debian/var/lib/apt/lists/*
  tar -C "$work/debian" -c . | docker import --change 'LABEL holdshort.stand-in=""' - "$debian"
fi

# stand_in NAME [FILE...]: runs prepare_NAME in an empty build context, unless the image exists.
stand_in() {
  local image
  image=$(name_for "$@")
  if ! exists "$image"; then
    mkdir "$work/$1"
    (cd "$work/$1"; "prepare_$1" >Dockerfile)
    docker build --force-rm --label holdshort.stand-in --tag "$image" "$work/$1"
  fi
  echo "${1^^}_IMAGE=$image" >&3
}

# entry_point PROGRAM: as in the originals, arguments that begin with a dash go to the program.
entry_point() {
  printf '#!/bin/sh\ncase $1 in -*) exec %s "$@";; esac\nexec "$@"\n' "$1" >docker-entrypoint.sh
  chmod 755 docker-entrypoint.sh
}

# Alpine: BusyBox's sh and wget, no bash, no data folder.
prepare_nats() {
  entry_point nats-server
  cat <<END
FROM $debian AS debian
RUN mkdir -p /new/bin /new/etc/nats /new/usr/local/bin && mkdir -m 1777 /new/tmp \\
 && cp /usr/bin/busybox /new/bin && cp /usr/sbin/nats-server /new/usr/local/bin \\
 && for tool in \$(busybox --list); do [ \$tool = busybox ] || ln -s busybox /new/bin/\$tool; done \\
 && cp --parents -L \$(ldd /usr/sbin/nats-server | grep -o '/[^ ]*') /new \\
 && echo root:x:0:0::/root:/bin/sh >/new/etc/passwd
FROM scratch
COPY --from=debian /new /
COPY docker-entrypoint.sh /usr/local/bin/
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["nats-server", "--config", "/etc/nats/nats-server.conf"]
END
}

prepare_opa() {
  cp "$opa" opa
  cat <<END
FROM scratch
COPY opa /opa
USER 1000:1000
ENTRYPOINT ["/opa"]
END
}

# Ubuntu: bash, no Python, and a user named envoy.
prepare_envoy() {
  cp "$envoy" envoy
  entry_point envoy
  cat <<END
FROM $debian
RUN rm /usr/bin/python3* /usr/bin/busybox /usr/sbin/nats-server && mkdir /etc/envoy \\
 && useradd --uid 101 --non-unique --no-create-home envoy
COPY envoy /usr/local/bin/envoy
COPY docker-entrypoint.sh /
ENTRYPOINT ["/docker-entrypoint.sh"]
CMD ["envoy", "-c", "/etc/envoy/envoy.yaml"]
END
}

# Wheels take the place of the package index, so that the real Dockerfile builds offline.
prepare_python() {
  "$python" - "$root/pyproject.toml" >requirements.txt <<'END'
import sys, tomllib
project = tomllib.load(open(sys.argv[1], "rb"))
print(*project["build-system"]["requires"], *project["project"]["dependencies"], sep="\n")
END
  "$python" -m pip download --quiet --dest wheels --python-version 3.13 --only-binary=:all: \
    --constraint "$root/requirements.lock" --requirement requirements.txt >&2
  cat <<END
FROM $debian
RUN rm /usr/bin/busybox /usr/sbin/nats-server && ln -s /usr/bin/python3 /usr/local/bin/python3 \\
 && printf '[global]\\nno-index = true\\nfind-links = /wheels\\n' >/etc/pip.conf
COPY wheels /wheels
ENV PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin
CMD ["python3"]
END
}

stand_in nats
stand_in opa "$opa"
stand_in envoy "$envoy"
stand_in python "$root/pyproject.toml" "$root/requirements.lock"
