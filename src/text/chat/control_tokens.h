#pragma once
#include "text/chat_template.h"
