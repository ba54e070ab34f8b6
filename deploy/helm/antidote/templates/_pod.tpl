{{/* For the pod template's labels. The second starts a rollout when the configuration changes. */}}
{{- define "antidote.podLabels" -}}
antidote/release: {{ .Release.Name | quote }}
antidote/config: {{ toYaml .Values.antidote.config | sha256sum | trunc 16 | quote }}
{{- end }}

{{/*
For the pod's initContainers: a native sidecar, which starts before the app and stops after it.
It has no readiness probe, as that would take the app out of service whenever the broker is away.
*/}}
{{- define "antidote.sidecar" -}}
- {{- include "antidote.container" . | nindent 2 }}
  restartPolicy: Always
  ports:
    - {name: antidote, containerPort: 7471}
  startupProbe:
    httpGet: {path: /healthz, port: antidote}
    periodSeconds: 1
    failureThreshold: 60
  livenessProbe:
    httpGet: {path: /healthz, port: antidote}
    timeoutSeconds: 5
    failureThreshold: 6
{{- end }}

{{/* For the pod's volumes. */}}
{{- define "antidote.volumes" -}}
- {name: antidote-config, configMap: {name: {{ include "antidote.name" . }}}}
{{- with .Values.antidote.secretName }}
- {name: antidote-secrets, secret: {secretName: {{ quote . }}}}
{{- end }}
{{- end }}

{{/* What the sidecar, the status check and the console share. */}}
{{- define "antidote.container" -}}
{{- with .Values.antidote -}}
name: antidote
image: {{ required "set antidote.image to where you pushed the image" .image | quote }}
env:
  - {name: ANTIDOTE_CONFIG, value: /etc/antidote/config/antidote.yaml}
  - {name: ANTIDOTE_METRICS, value: ":7471"}
  {{- with .env }}{{ toYaml . | nindent 2 }}{{ end }}
resources: {{- toYaml .resources | nindent 2 }}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
volumeMounts:
  - {name: antidote-config, mountPath: /etc/antidote/config, readOnly: true}
  {{- if .secretName }}
  - {name: antidote-secrets, mountPath: /etc/antidote/secrets, readOnly: true}
  {{- end }}
{{- end }}
{{- end }}

{{/* A release's name has up to 53 characters, and a CronJob's 52. */}}
{{- define "antidote.name" -}}
{{- if gt (len .Release.Name) 36 -}}
{{ trunc 28 .Release.Name }}{{ sha256sum .Release.Name | trunc 8 }}-antidote
{{- else -}}
{{ .Release.Name }}-antidote
{{- end }}
{{- end }}
