apiVersion: v2
name: antidote
description: Templates that add the antidote sidecar to your own chart's pods
type: library
version: 0.1.0
kubeVersion: ">=1.29.0-0"
