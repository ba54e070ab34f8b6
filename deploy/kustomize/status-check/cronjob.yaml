apiVersion: batch/v1
kind: CronJob
metadata:
  name: antidote-status
spec:
  schedule: "*/5 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 120
      ttlSecondsAfterFinished: 900 # so that an alert on failed Jobs ends by itself
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          containers:
            - name: antidote
              image: antidote
              args: [status]
              env:
                - {name: ANTIDOTE_CONFIG, value: /etc/antidote/config/antidote.yaml}
              resources:
                requests: {cpu: 50m, memory: 48Mi}
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
              volumeMounts:
                - {name: antidote-config, mountPath: /etc/antidote/config, readOnly: true}
                - {name: antidote-secrets, mountPath: /etc/antidote/secrets, readOnly: true}
          volumes:
            - {name: antidote-config, configMap: {name: antidote}}
            - {name: antidote-secrets, secret: {secretName: antidote, optional: true}}
