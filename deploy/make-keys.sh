#!/bin/sh
# make-keys.sh FOLDER: keys for Dask's mutual TLS, unless FOLDER has them already.
#
# ca.pem is the authority's certificate. scheduler.pem, worker.pem and client.pem each hold a private key and
# its certificate. The authority's own key is thrown away, so to change any key, delete ca.pem and run this again.
set -eu
folder=${1:?usage: make-keys.sh FOLDER}
[ ! -e "$folder/ca.pem" ] || exit 0

umask 077
mkdir -p "$folder"
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

certificate() {
    name=$1
    shift
    openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 3650 \
        -subj "/CN=distclass $name" -keyout "$work/$name.key" -out "$work/$name.crt" \
        -addext subjectKeyIdentifier=hash "$@" 2>"$work/log" || { cat "$work/log" >&2; exit 1; }
}

certificate ca -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
for role in scheduler worker client; do
    # Dask's nodes both accept and open connections.
    certificate "$role" -CA "$work/ca.crt" -CAkey "$work/ca.key" -addext authorityKeyIdentifier=keyid \
        -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth
    cat "$work/$role.key" "$work/$role.crt" >"$folder/$role.pem"
done

# Last and in one piece, since it says that the set is complete.
cp "$work/ca.crt" "$folder/ca.new"
mv "$folder/ca.new" "$folder/ca.pem"
echo "Made TLS keys in $folder"
