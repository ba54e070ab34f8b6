{{ include "antidote.objects" . }}
