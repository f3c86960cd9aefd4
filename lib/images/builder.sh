#!/bin/sh
# What a Dockerfile's builder runs, as root in a guest of the default image. libthaw holds its text.
# usage: builder.sh FOLDER load DEVICE NAME USER WORKDIR [NAME=value...]
#        builder.sh FOLDER build [OPTION...]
set -eu

# put_blob TYPE: moves the file "blob" into the layout, and prints its descriptor.
put_blob() {
    digest=$(sha256sum blob | cut -d' ' -f1)
    jq -n --arg type "application/vnd.oci.image.$1" --arg digest "sha256:$digest" \
        --argjson size "$(stat -c %s blob)" '{mediaType: $type, digest: $digest, size: $size}'
    mv blob "layout/blobs/sha256/$digest"
}

# Makes the file system on DEVICE known to Buildah as thaw:NAME.
load() {
    device=$1 name=$2 user=$3 workdir=$4
    shift 4
    mkdir -p stored layout/blobs/sha256
    mount "$device" stored
    tar -cf blob -C stored --numeric-owner --xattrs --xattrs-include='*' \
        --exclude=./lost+found --warning=no-file-ignored .
    umount stored
    layer=$(put_blob layer.v1.tar)
    jq -n --argjson layer "$layer" --arg user "$user" --arg workdir "$workdir" \
        --arg architecture "$(dpkg --print-architecture)" '{
            os: "linux", architecture: $architecture,
            config: {User: $user, WorkingDir: $workdir, Env: $ARGS.positional},
            rootfs: {type: "layers", diff_ids: [$layer.digest]}, history: [{}]
        }' --args -- "$@" >blob
    config=$(put_blob config.v1+json)
    jq -n --argjson config "$config" --argjson layer "$layer" \
        '{schemaVersion: 2, config: $config, layers: [$layer]}' >blob
    manifest=$(put_blob manifest.v1+json)
    echo "{\"schemaVersion\": 2, \"manifests\": [$manifest]}" >layout/index.json
    echo '{"imageLayoutVersion": "1.0.0"}' >layout/oci-layout
    image=$(buildah pull --quiet oci:layout)
    buildah tag "$image" "localhost/thaw:$name"
    rm -r layout
}

build() {
    # Short names mean what they mean to Docker, without the aliases of Buildah's own.
    echo 'unqualified-search-registries = ["docker.io"]' >/etc/containers/registries.conf
    rm -rf /etc/containers/registries.conf.d
    bundle=/etc/ssl/certs/ca-certificates.crt
    # The OCI format has no SHELL. The network of RUN is the guest's own.
    exec buildah build --format docker --network host --file "$PWD/Dockerfile" \
        --ignorefile "$PWD/ignore" --secret id=thaw-ca,src=$bundle \
        --tag "docker-archive:$PWD/image.tar" "$@" context
}

# One stream keeps the lines in order, so that an error is the last.
exec 2>&1
cd "$1"
shift
if ! command -v buildah >/dev/null; then
    echo "this installation's default image has no buildah"
    exit 1
fi
"$@"
