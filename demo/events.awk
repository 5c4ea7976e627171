# Shortens the JSON lines of `strandline tail` to one line an event, for the shop's flat rows.
# Each line starts with the event's number, for sorting.

# The value of the first member called `name`, without its quotes or braces.
function member(name,    text) {
    if (!match($0, "\"" name "\":([{][^}]*[}]|[^,}]*)")) return ""
    text = substr($0, RSTART + length(name) + 3, RLENGTH - length(name) - 3)
    gsub(/":/, "=", text)
    gsub(/["{}]/, "", text)
    return text
}

# The row after an update, with "old -> new" in the columns that changed.
function changes(before, after,    old, new, count, i, text) {
    split(before, old, ",")
    count = split(after, new, ",")
    for (i = 1; i <= count; i++) {
        if (old[i] != new[i]) new[i] = old[i] " -> " substr(new[i], index(new[i], "=") + 1)
        text = text (i > 1 ? "," : "") new[i]
    }
    return text
}

BEGIN { verb["r"] = "read"; verb["c"] = "create"; verb["u"] = "update"; verb["d"] = "delete" }

# Tombstones have no operation.
(op = member("op")) in verb {
    row = op == "u" ? changes(member("before"), member("after")) : member(op == "d" ? "before" : "after")
    gsub(/,/, "  ", row)
    table = member("table")
    sub(/^(public|shop)\./, "", table)
    printf "%4d  %-21s  %-6s  %-11s  %s\n", member("lsn"), member("topic"), verb[op], table, row
}
