# shellcheck shell=bash
# The environment in which `make` runs cargo. Source it before you run cargo yourself, and the two share one build.
# It only looks at what is installed, leaves alone what you have set, and may be sourced twice.

freshet_cache=${XDG_CACHE_HOME:-$HOME/.cache}/freshet
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$freshet_cache/target}

# scripts/install-build-tools puts a prebuilt RocksDB here if it can. PREBUILT_ROCKSDB=no builds from source instead.
if [[ ${PREBUILT_ROCKSDB:-yes} != no && -e $freshet_cache/rocksdb/lib/librocksdb.so ]]; then
  export ROCKSDB_LIB_DIR=${ROCKSDB_LIB_DIR:-$freshet_cache/rocksdb/lib}
fi

# The Kafka client needs OpenSSL. The machine's own saves minutes of C; OPENSSL_NO_VENDOR=0 compiles one into the binary.
if pkg-config --exists openssl 2>/dev/null; then
  export OPENSSL_NO_VENDOR=${OPENSSL_NO_VENDOR:-1}
fi

# The server embeds the console that scripts/build-console has built.
freshet_console=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/console/dist
if [[ -d $freshet_console ]]; then
  export FRESHET_CONSOLE=${FRESHET_CONSOLE-$freshet_console}
fi
