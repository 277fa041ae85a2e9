package envoy.authz

default allow := false

# A real policy would verify a token, with io.jwt.decode_verify for instance.
allow if {
	input.attributes.request.http.method == "GET"
	input.attributes.request.http.headers.authorization == "Bearer alice"
}
