apiVersion: v2
name: daypart
description: Workers of Daypart, a streaming re-ranking sidecar for music services
version: 0.2.0
appVersion: "0.2.0"
