# What the lab's scripts share. They set DIR, in which each daemon has its id and its log.

say() { echo "${0##*/}: $*" >&2; }
die() { say "$*"; exit 1; }

# Start time of a live process. It is kept beside the pid so that a reused pid is never signalled.
born() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }'; }

alive() {
    local pid stamp
    [[ -f $DIR/run/$1.id ]] && read -r pid stamp <"$DIR/run/$1.id" &&
        [[ -n $stamp && $(born "$pid") == "$stamp" ]]
}

start() {
    local name=$1
    shift
    setsid "$@" </dev/null >>"$DIR/log/$name.out" 2>&1 &
    echo "$! $(born $!)" >"$DIR/run/$name.id"
}

stop() {
    local pid signal i
    for signal in TERM KILL; do
        alive "$1" || break
        read -r pid _ <"$DIR/run/$1.id"
        kill "-$signal" "$pid" 2>/dev/null || true
        for ((i = 0; i < 200; i++)); do
            alive "$1" || break
            sleep 0.1
        done
    done
    rm -f "$DIR/run/$1.id"
}

# await DAEMON COMMAND...: wait until COMMAND succeeds; fail early if DAEMON has died.
await() {
    local name=$1 deadline=$((SECONDS + 90))
    shift
    until "$@" >/dev/null 2>&1; do
        if ! alive "$name" || ((SECONDS > deadline)); then
            tail -n 15 "$DIR/log/$name.out" >&2
            die "$name did not become ready; logs are in $DIR/log"
        fi
        sleep 0.2
    done
}

port_open() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

install_packages() {
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600)
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 ||
        { "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "${missing[@]}"; } >&2
}
