# The rule of rule/rule.go. No candidates stands for a refusal.
package route

refused if {
	input.verb == "deletecollection"
	input.namespace in data.protected
	not "system:masters" in input.groups
}

default client := 0

client := to_number(split(split(input.userAgent, "v1.")[1], ".")[0])

recent := [i | some i, version in input.versions; to_number(split(version, ".")[1]) >= client]

candidates := [] if refused

else := recent if count(recent) > 0

else := numbers.range(0, count(input.versions) - 1)
