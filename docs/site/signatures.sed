# Takes accel::detail out of the signatures that Doxygen reads.
# Line breaks stay, so that its warnings name the right line.

# The last parameter of a collective call, which holds the caller's source line.
s/(,)?(\s*)(detail::)?(Where where|Caller caller) = (detail::)?Where::current\(\)/\2/g
s/,(\s*)const std::source_location& \w+ = std::source_location::current\(\)/\1/g

# Constraints, bases and types that are not public. The comments say in words what they stand for.
s/detail::AnyTorchModule/AnyModule/g
s/<detail::Foreign(\w+) T>([^{]*)\bT&/<class Torch\1>\2Torch\1\&/g
s/detail::\w+(<B>)?(\.\.\.)? (\w+[,>])/class\2 \3/g
s/\n +requires [^\n]*detail::[^\n]*/\n/g
s/ : public detail::\w+<\w+>//g
s/private detail::\w+, //g
s/ = detail::Cuda(Event|Stream);/ = unspecified;/g
s/\{detail::every_parameter\}/all/g

# Private aliases.
s/\bCounts (\w+_counts)/std::span<const std::size_t> \1/g

# Noise: attributes, inherited constructors, and the comment marks around the name of an unused parameter.
s/\[\[nodiscard\]\] //g
s/using \w*Error::\w*Error;//g
s|/\*(\w+)\*/|\1|g
