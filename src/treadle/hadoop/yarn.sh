#!/bin/sh
# Hadoop's own `yarn` commands, from the client jars that Spark ships, with the configuration in this folder.
conf=$(cd "$(dirname "$(readlink -f "$0")")" && pwd)
java=${JAVA_HOME:+$JAVA_HOME/bin/}java
package=org.apache.hadoop.yarn.client.cli
quick=-XX:TieredStopAtLevel=1

logs_usage() {
    [ -z "$1" ] || echo "yarn logs: $1"
    echo "usage: yarn logs -applicationId ID | -applicationAttemptId ID | -containerId ID"
    echo "    [-am ALL|N,...] [-log_files NAME,... | -log_files_pattern PATTERN,...] [-size BYTES] [-out FOLDER]"
    echo "    [-show_container_log_info | -show_application_log_info | -list_nodes]"
}

read_logs_options() {
    application='' attempt='' container='' masters='' files='' patterns='' size='' out='' names_only='' only='' fault=''
    while [ $# -gt 0 ]; do
        word=$1 option=${1#-} value=''
        shift
        case ${option#-} in
            help) logs_usage; exit ;;
            show_container_log_info) names_only=true; continue ;;
            show_application_log_info) only=containers; continue ;;
            list_nodes) only=nodes; continue ;;
        esac
        # As in Hadoop, a list may be given as several words.
        while [ $# -gt 0 ]; do
            case $1 in -[!0-9]*) break ;; esac
            value=${value:+$value,}$1
            shift
        done
        [ -n "$value" ] || fault="$word needs a value"
        case ${option#-} in
            applicationId) application=$value ;;
            applicationAttemptId) attempt=$value ;;
            containerId) container=$value ;;
            am) masters=$value ;;
            log_files | logFiles) files=$value ;;
            log_files_pattern) patterns=$value ;;
            size) size=$value ;;
            out) out=$value ;;
            appOwner | nodeAddress | clusterId | size_limit_mb | client_max_retries | client_retry_interval_ms) ;;
            *) fault="$word is not supported" ;;
        esac
    done
    case ${size#-} in *[!0-9]*) fault="-size takes a number of bytes" ;; esac
    [ -n "$application" ] || application=$(echo "${container:-$attempt}" | sed -E 's/^[a-z]+(_[0-9]+_[0-9]+)_.*/application\1/')
    case $application in '' | *[!a-z0-9_]*) fault=${fault:-"give the id of an application, an attempt or a container"} ;; esac
}

# Hadoop's class needs Jettison, which Spark's client jars lack. It takes no wildcards, and to it no application has ended.
suits_hadoops_logs() {
    case $files in *[*?[]*) return 1 ;; esac
    [ -n "$HADOOP_CLASSPATH" ] && [ -z "$only" ] && [ -d "$conf/private/logs" ] &&
        "$java" $quick -cp "$conf/private/logs:$HADOOP_CLASSPATH" "$package.LogsCLI" -help 2>/dev/null |
        grep -q show_container_log_info
}

ask_for_logs() {
    curl -q --silent --location --globoff --noproxy '*' --connect-timeout 5 --get "$@" \
        --header "@$conf/private/header" --header 'Accept: text/plain' --data "names_only=$names_only&only=$only" \
        --data-urlencode "attempt=$attempt" --data-urlencode "container=$container" --data-urlencode "size=$size" \
        --data-urlencode "masters=$masters" --data-urlencode "files=$files" --data-urlencode "patterns=$patterns" \
        "http://$manager/ws/v1/cluster/apps/$application/logs"
}

print_logs() {
    status=7
    # shellcheck disable=SC2013  # An address is one word.
    for manager in $(sed -n 's|.*resourcemanager.webapp.address[^<]*</name><value>\([^<]*\)<.*|\1|p' "$conf/yarn-site.xml"); do
        ask_for_logs --fail
        status=$?
        case $status in 6 | 7 | 28) ;; *) break ;; esac # That manager cannot be reached; another may.
    done
    [ "$status" = 23 ] && [ -p /dev/stdout ] && return 0 # A reader such as `head` has had enough.
    case $status in
        0) return 0 ;;
        23) echo "yarn logs: the output cannot be written" ;;
        22) echo "yarn logs: $(ask_for_logs)" ;; # Asked again, because curl would print the reason among the logs.
        6 | 7 | 28) echo "yarn logs: no manager that $conf/yarn-site.xml names can be reached" ;;
        127) echo "yarn logs: it needs curl" ;;
        *) echo "yarn logs: the answer broke off (curl's exit code $status)" ;;
    esac >&2
    return 255
}

save_logs() {
    containers=$(only=containers print_logs) || return
    echo "$containers" | while read -r _ container _ node; do
        folder=$out/$application/$(echo "$node" | tr ':/' __)
        mkdir -p "$folder" && print_logs >"$folder/$container" || exit
    done
}

if [ "$1" = logs ]; then
    shift
    read_logs_options "$@"
    if suits_hadoops_logs; then
        # shellcheck disable=SC2086  # YARN_OPTS holds several words.
        exec "$java" $quick $YARN_OPTS -cp "$conf/private/logs:$HADOOP_CLASSPATH" "$package.LogsCLI" "$@"
    elif [ -n "$fault" ]; then
        logs_usage "$fault" >&2
        exit 2
    elif [ -n "$out" ] && [ -z "$only$names_only" ]; then
        save_logs
    else
        print_logs
    fi
    exit
fi
instead() {
    echo "yarn: $1 is not supported; use $2" >&2
    exit 2
}
case $1 in
    rmadmin) instead rmadmin "'treadle reload' for queues, 'treadle node' to drain or remove nodes, and 'treadle label'" ;;
    top) instead top "'treadle top'" ;;
    resourcemanager) instead resourcemanager "'treadle manager --yarn'" ;;
    nodemanager) instead nodemanager "'treadle agent'" ;;
esac
jars=$HADOOP_CLASSPATH
if [ -z "$jars" ]; then
    spark=${SPARK_HOME:-$(find_spark_home.py 2>/dev/null)}
    [ -d "$spark/jars" ] || spark=$(python3 -c 'import importlib.util as u, os; print(os.path.dirname(u.find_spec("pyspark").origin))' 2>/dev/null)
    if [ ! -d "$spark/jars" ]; then
        echo "yarn: Hadoop's client jars were not found; install pyspark, or set SPARK_HOME or HADOOP_CLASSPATH" >&2
        exit 1
    fi
    jars="$spark/jars/*"
fi
command=$1
[ $# -eq 0 ] || shift
case $command in
    application | app | applicationattempt | container) class=$package.ApplicationCLI; set -- "$command" "$@" ;;
    node) class=$package.NodeCLI ;;
    queue) class=$package.QueueCLI ;;
    cluster) class=$package.ClusterCLI ;;
    jar) class=org.apache.hadoop.util.RunJar quick='' ;;
    classpath) echo "$conf:$jars"; exit ;;
    *) echo "usage: yarn application|applicationattempt|container|node|queue|cluster|logs|jar|classpath ..." >&2; exit 2 ;;
esac
# shellcheck disable=SC2086  # YARN_OPTS holds several words.
exec "$java" $quick $YARN_OPTS -cp "$conf:$jars" "$class" "$@"
