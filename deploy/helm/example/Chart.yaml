apiVersion: v2
name: billing
description: A team's own chart, whose app gets JetStream messages from antidote over HTTP
version: 0.1.0
dependencies:
  - {name: antidote, version: 0.1.0, repository: "file://../antidote"}
