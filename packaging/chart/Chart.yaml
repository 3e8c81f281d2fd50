apiVersion: v2
name: oblique
description: An Oblivious DoH proxy or target
version: 0.2.0
appVersion: 0.2.0
# One balancer serves a port over both TCP and UDP from this version on.
kubeVersion: ">=1.26.0-0"
